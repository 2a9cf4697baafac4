"""The trial store: a folder or a URI with checksummed JSON and safetensors. docs/architecture.md gives its layout."""
