"""Anyone's predictions against anyone's references: `rsic score` and `rsic compare`."""
