"""Views of the API's JSON documents. Pure functions: nothing here calls a cloud."""
