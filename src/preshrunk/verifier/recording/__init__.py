"""Recording a proof as the search goes, and following an earlier one."""
