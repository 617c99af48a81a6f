//! A lane's count of permits.

use crate::loom_tests::harness::{model, race, rest, share, spawn};
use crate::state::lane_places::LanePlaces;

#[test]
fn a_place_that_comes_free_goes_to_at_most_one_of_two_takers() {
    model(3, 2).reaches([(false, false), (true, false), (false, true)], || {
        let places = share(LanePlaces::default());
        assert!(places.take(1));
        race();
        spawn(&places, |places| places.give_back());
        let other = spawn(&places, |places| places.take(1));
        (places.take(1), other.join())
    });
}

#[test]
fn a_lane_that_always_has_a_free_place_never_seems_full() {
    model(3, 2).reaches([true], || {
        let places = share(LanePlaces::default());
        assert!(places.take(2));
        race();
        spawn(&places, |places| {
            places.give_back();
            assert!(places.take(2));
        });
        places.take(2)
    });
}

#[test]
fn the_count_in_flight_is_never_below_zero() {
    model(3, 2).reaches([0, 1], || {
        let places = share(LanePlaces::default());
        race();
        spawn(&places, |places| {
            assert!(places.take(1));
            places.give_back();
        });
        let in_flight = places.in_flight();
        rest();
        in_flight
    });
}

#[test]
fn places_that_were_taken_one_after_the_other_do_not_add_up_to_a_full_lane() {
    model(3, 2).reaches([0, 1], || {
        let places = share(LanePlaces::default());
        assert!(places.take(2));
        race();
        spawn(&places, |places| {
            places.give_back();
            assert!(places.take(2));
        });
        places.in_flight_at_least()
    });
}
