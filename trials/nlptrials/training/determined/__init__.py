"""Every workaround for Determined, and every use of its private names."""
