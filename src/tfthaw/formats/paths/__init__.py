"""What a path is. `contents.identify` answers that, from the table in `kinds`."""
