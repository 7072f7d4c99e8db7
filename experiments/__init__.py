"""Short, readable studies on the public API."""
