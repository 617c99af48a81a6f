use super::*;

#[test]
fn waiters_keep_their_order_while_those_who_left_are_swept_out() {
    let line = WaitQueue::new();
    let mut stayers = Vec::new();
    for _ in 0..5 {
        stayers.push(line.join(false));
        (0..10 * SLACK).for_each(|_| drop(line.leave(&line.join(false))));
        assert!(line.listed() <= 2 * (stayers.len() + 1) + SLACK);
    }
    for vacancies in 0..=5 {
        line.serve(|| vacancies, drop);
        assert!(stayers.iter().map(|signal| signal.is_fired()).eq((0..5).map(|n| n < vacancies)));
    }
}

#[test]
fn beaten_waiter_is_first_again_after_a_sweep() {
    let line = WaitQueue::new();
    let (first, second) = (line.join(false), line.join(false));
    (0..10 * SLACK).for_each(|_| drop(line.leave(&line.join(false))));
    line.serve(|| 1, drop);
    line.leave(&first);
    let first = line.join(true);
    line.serve(|| 1, drop);
    assert_eq!((first.is_fired(), second.is_fired()), (true, false));
}
