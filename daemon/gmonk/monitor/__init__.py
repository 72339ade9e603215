"""How capture is doing: one reading of the facts behind metrics, `status` and `doctor`."""
