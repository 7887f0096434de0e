# ranksan doctor.
