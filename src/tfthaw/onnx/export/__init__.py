"""The forms that only an exported file needs, and writing it."""
