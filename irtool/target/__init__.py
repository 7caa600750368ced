"""What each device has and allows."""
