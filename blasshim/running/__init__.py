"""`blasshim run`: starts a program, observes it and reports when it ends."""
