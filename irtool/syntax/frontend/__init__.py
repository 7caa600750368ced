"""Translates TileLang as its authors type it into the syntax that TileLang prints, by partial evaluation.

TileLang builds a kernel by running its Python. Here that Python is evaluated over constants and symbolic values, with
no access to anything but the file's text: no import is followed, and a function that the text does not define has no
value. The result is a syntax tree, with the author's spans, to which the one reader gives its meaning.
"""
