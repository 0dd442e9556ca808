"""Local paths and URLs, and the one owner of output folders."""
