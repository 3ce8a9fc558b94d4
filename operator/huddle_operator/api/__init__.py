"""What users write: the custom resources, annotation names and value syntaxes."""
