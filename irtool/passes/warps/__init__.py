"""How threads work together: teams, shuffles, scans, and the barriers around them."""
