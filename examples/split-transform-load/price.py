"""Adds its price to a line of an order. What it returns goes to the next stage."""

import csv

import feedmill

with open("prices.csv", newline="") as file:
    CENTS = {sku: int(cents) for sku, cents in csv.reader(file)}


def price(unit: feedmill.Unit) -> object:
    line = unit.body
    if line["sku"] not in CENTS:
        raise feedmill.Reject("this article has no price")
    return line | {"cents": CENTS[line["sku"]] * line["quantity"]}


feedmill.serve(price)
