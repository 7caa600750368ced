"""What the passes that stage a reduction in registers share."""
