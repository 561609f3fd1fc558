"""Text, HTML and the widget. Each reads only a report."""
