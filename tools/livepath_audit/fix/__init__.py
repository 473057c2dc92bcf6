"""`audit fix`: removes dead code, together with what only it used."""
