"""The seg-fusion command: one file per subcommand."""
