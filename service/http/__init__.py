"""The FastAPI application: middleware, routes, and each worker's thread pools."""
