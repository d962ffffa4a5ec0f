"""The `segue` command. Its modules import heavy libraries inside functions, so that --help is quick."""
