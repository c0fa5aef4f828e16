"""What each action means, written once for every warehouse."""
