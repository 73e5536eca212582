"""From finished runs to intervals, tables, figures, a report and playback."""
