"""A linear head on a frozen sentence encoder. It needs no plan, and no Determined."""
