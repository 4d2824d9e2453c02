"""The seg-fusion command. Each subcommand imports its heavy libraries only when it runs."""
