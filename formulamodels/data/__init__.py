"""Any frame to float columns, factor codes and kept rows."""
