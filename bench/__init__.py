"""Times spillgate beside its peers, and checks every result. Run `python3 -m bench --help`."""
