"""Every workaround for Determined 0.38, and every use of its private names."""
