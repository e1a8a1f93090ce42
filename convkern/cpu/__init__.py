"""What the operations' CPU paths share."""
