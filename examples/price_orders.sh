#!/bin/sh
# Prices a batch of orders, one flat JSON object on each line of stdin.
#
# Exit code 65 refuses the batch. feedmill then drops its output and halves it,
# until the bad order stands alone and the others have been priced once each.
exec awk '
# Enough for flat objects with no escapes. Use jq or Python for anything more.
function field(name,    value) {
    if (!match($0, "\"" name "\" *: *(\"[^\"]*\"|[^,} ]+)")) refuse("it has no " name)
    value = substr($0, RSTART, RLENGTH)
    sub(/^[^:]*: */, "", value)
    gsub(/"/, "", value)
    return value
}

function count(name,    value) {
    value = field(name)
    if (value !~ /^[1-9][0-9]*$/) refuse("its " name " is not a whole number above zero")
    return value
}

function refuse(why) {
    print "not an order: " why | "cat >&2"
    refused = 1
    exit 65
}

function money(cents) {
    return sprintf("%d.%02d", cents / 100, cents % 100)
}

BEGIN {
    row = "%-7s %-16s %3s  %-20s %8s %8s %8s\n"
    printf row, "ORDER", "CUSTOMER", "QTY", "ITEM", "GOODS", "SHIPPING", "TOTAL"
}

{
    goods = count("quantity") * count("unit_cents")
    shipping = goods >= 7500 ? 0 : field("country") == "NL" ? 395 : 895
    printf row, field("order"), field("customer"), field("quantity"), field("item"),
        money(goods), money(shipping), money(goods + shipping)
    all_goods += goods
    all_shipping += shipping
}

END {
    if (refused) exit 65
    printf row, "TOTAL", NR (NR == 1 ? " order" : " orders"), "", "",
        money(all_goods), money(all_shipping), money(all_goods + all_shipping)
}
'
