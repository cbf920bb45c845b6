"""One device's decisions and accounts."""
