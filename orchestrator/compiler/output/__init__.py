"""The documents and models that the compiler writes, and the folder that holds them."""
