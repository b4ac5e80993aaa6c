"""What goes round a script's vector env."""
