import { useEffect, useRef } from "preact/hooks";
import { Problem } from "../parts";

export function SignIn(props: { problem?: string; busy: boolean; onToken(token: string): void }) {
  const field = useRef<HTMLInputElement>(null);
  useEffect(() => {
    document.title = "Sign in · Trilane";
    field.current?.select();
  }, [props.problem]);
  const submit = (event: Event) => {
    event.preventDefault();
    // As it may have been copied from a terminal or a file of variables.
    const given = field.current?.value.trim().replace(/^(TRILANE_TOKEN=|Bearer )/, "");
    if (given) props.onToken(given);
  };
  return (
    <main class="sign-in">
      <form onSubmit={submit}>
        <h1 class="brand">
          <img src="icon.svg" alt="" />
          Trilane
        </h1>
        <label for="token">Token</label>
        <input id="token" ref={field} type="password" autocomplete="current-password" required />
        <Problem text={props.problem} />
        <button type="submit" class="primary">
          {props.busy ? "Connecting…" : "Sign in"}
        </button>
        <p class="quiet">
          Open the link that <code>trilane serve</code> printed, or paste the file{" "}
          <code>token</code> from its data folder. <code>trilane token create</code> makes tokens
          that allow less.
        </p>
      </form>
    </main>
  );
}
