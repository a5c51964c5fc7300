"""Code that the controller, the worker and the instrumentation share. It imports only the standard library."""
