import unittest

from shop.checkout import amount_due


class CheckoutTest(unittest.TestCase):
    def test_a_small_order_pays_for_shipping(self):
        self.assertEqual(amount_due({"tea": 2}), 1400)

    def test_a_large_order_ships_free(self):
        self.assertEqual(amount_due({"kettle": 1, "mug": 2}), 5900)
