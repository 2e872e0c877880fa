"""The message bus, the frame ring, gRPC and HTTP servers, and authentication."""
