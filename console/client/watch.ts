import { Queue } from "./feed";
import type { Message } from "./frames";
import type { Exchange, Link } from "./link";
import type { Changes } from "./trilane";

export class Watch<T> extends Queue<Changes<T>> implements Exchange {
  /** The page that the server has sent last on this connection. */
  #latest: Message | undefined;

  constructor(
    readonly link: Link,
    readonly fields: Message,
  ) {
    super();
    link.begin(this);
  }

  request(): Message {
    this.#latest = undefined;
    return { op: "watch", ...this.fields };
  }

  receive(message: Message): void {
    this.#latest = message;
    this.put(message as Changes<T>);
  }

  protected taken(page: Message): void {
    if (page === this.#latest) this.link.send({ op: "go-on", request: page.id });
  }

  protected leave(): void {
    const request = this.link.end(this);
    if (request) this.link.send({ op: "withdraw", request });
  }
}
