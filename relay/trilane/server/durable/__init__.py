"""The Durable Streams protocol: the same streams, over plain HTTP and server-sent events."""
