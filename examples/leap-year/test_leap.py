import unittest

from leap import is_leap


class LeapYearTest(unittest.TestCase):
    def test_most_years_are_common(self):
        self.assertFalse(is_leap(2023))

    def test_every_fourth_year_leaps(self):
        self.assertTrue(is_leap(2024))

    def test_a_century_does_not_leap(self):
        self.assertFalse(is_leap(1900))

    def test_every_fourth_century_leaps(self):
        self.assertTrue(is_leap(2000))
