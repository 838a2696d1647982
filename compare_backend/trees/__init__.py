"""A `Trace` -> its module, operator and kernel tree, and two trees -> the pairs in them.

Every piece of device work has exactly one module (perhaps `[ NO MODULE ]`), one operator and one origin, so any
breakdown adds up to the file's total. Pairing goes by class, order and shapes, never by a module's number.
"""
