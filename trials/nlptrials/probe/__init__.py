"""A linear head on a frozen encoder. It needs no plan, and no Determined."""
