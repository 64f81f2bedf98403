"""The stage Hold: shows the scheduler which capacity gangop counts on."""
