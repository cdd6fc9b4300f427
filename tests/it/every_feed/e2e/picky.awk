# Takes one unit a line, and records all of a batch or none of it.
# The file `mode` changes its mind: "mended" takes any unit, and "down" dies on all.
BEGIN { getline mode < "mode" }
{ units = units $0 "\n" }
/poison/ { poison = 1 }
/refused/ { refused = 1 }
END {
    if (mode == "down" || (poison && mode != "mended")) {
        print NR >> "crashes"
        exit 1
    }
    if (refused && mode != "mended") exit 65
    printf "%s", units >> "handled"
}
