"""The error that every step of image decoding raises."""


class UnreadablePhoto(Exception):
    """An image cannot be decoded. The message is a short reason."""
