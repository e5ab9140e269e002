"""What the op families share. No op lives here."""
