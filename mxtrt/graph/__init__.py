"""An MXNet symbol and its weights as plain data, and the readers that make it."""
