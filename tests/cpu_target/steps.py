def kinds(report):
    """List what kind of kernel each step is."""
    return [step.name.split("_", 2)[2] for step in report.steps]
