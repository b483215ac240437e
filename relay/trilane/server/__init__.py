"""The server: WebSocket and HTTP adapters around the core, with access control, start and stop."""
