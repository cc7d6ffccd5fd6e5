# Writes INPUT to OUTPUT as the initialiser of a C string, for sources that are compiled at run time.
file(READ "${INPUT}" bytes HEX)
string(REGEX REPLACE "(..)" "(char)0x\\1," bytes "${bytes}")
file(WRITE "${OUTPUT}" "${bytes}0\n")
