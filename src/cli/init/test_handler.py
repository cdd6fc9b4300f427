"""Run with: python3 -m unittest"""

import unittest

import feedmill

from handler import handle


class Orders(unittest.TestCase):
    def test_only_an_order_is_handled(self) -> None:
        order, other = feedmill.test(handle, {"order": 1}, {"note": "hello"})
        self.assertEqual(order.verdict, "done")
        self.assertEqual(other.verdict, "reject")
