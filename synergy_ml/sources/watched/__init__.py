"""The launches of a program that has not been changed, as a library inside it reports them."""
