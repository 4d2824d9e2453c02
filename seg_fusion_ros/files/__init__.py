"""Reading and writing users' files, and finding folders."""
